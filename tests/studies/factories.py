"""Factories for small studies. All texts and ratings in these tests are synthetic."""

from trainer import study
from trainer.studies import storage

MARKUP_TEXT = "<script>alert(1)</script><img src=x onerror=alert(1)> ../x"


def prepare_study(root_dir, *flags, prompts=("One?", "Two?", "Three?"), systems=("kestrel", "osprey")):
    """Creates and returns `root_dir`/study. The reply of system n to prompt p is "n to p"."""
    (root_dir / "prompts.txt").write_text("\n".join(prompts), encoding="utf-8")
    arguments = ["--output", root_dir / "study", "--prompts", root_dir / "prompts.txt", "--seed", 1]
    for index, name in enumerate(systems):
        replies_path = root_dir / f"replies{index}.txt"
        replies_path.write_text("\n".join(f"{index} to {prompt}" for prompt in prompts), encoding="utf-8")
        arguments += ["--replies", name, replies_path]
    study.main(["prepare", *map(str, [*arguments, *flags])])
    return root_dir / "study"


def create_submission(study_dir, rater, item_index, grades=(4, 2), preference="first"):
    return {
        "study": storage.read_study(study_dir).compute_fingerprint(),
        "rater": rater,
        "item": item_index,
        "grades": [{"quality": grade} for grade in grades],
        "preference": preference,
    }
