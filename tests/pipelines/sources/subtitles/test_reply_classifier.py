from benchmarks import speaker_changes
from pipelines.sources.subtitles.reply_classifier import load_default_weights
from pipelines.sources.subtitles.reply_features import extract_features, parse_line
from tests.pipelines.sources.subtitles.factories import make_srt, write_file


def test_features_use_the_sentences_adjacent_to_the_boundary():
    common_words, names = {"where", "is", "the", "well", "in", ","}, {"tom"}
    prompt = parse_line("Hurry. Where is the key, Tom?", common_words, names)
    response = parse_line("Well, in the key box... Look.", common_words, names)
    assert " ".join(prompt.last_sentence.tokens) == "where is the _ , N ?"
    assert " ".join(response.first_sentence.tokens) == "well , in the _ _ …"
    assert {"kinds: open? | …", "opens: open? | in the", "shared words: 1 ? | …"} <= set(
        extract_features(prompt, response)
    )


def test_default_weights_use_only_extracted_feature_types():
    weights = load_default_weights()
    line = parse_line("Do you have my kettle, Tom?", weights.common_words, {"tom"})
    feature_types = {feature.partition(":")[0] for feature in extract_features(line, line)}
    assert {feature.partition(":")[0] for feature in weights.feature_weights} <= feature_types


def test_fit_learns_from_dashes_and_is_fine_tuned_by_labels(tmp_path):
    for number in range(5):
        cues = [cue for n in range(30) for cue in (f"- Is it number {n}?\n- Yes.", f"I know {number}. So we go.")]
        write_file(tmp_path / f"films/{number}.srt", make_srt(*cues, (600, "It is late.")))
    labels_path = write_file(tmp_path / "labels.tsv", "".join(f"0\tIs it number {n}?\tYes.\n" for n in range(30)))

    def fit_weights(*flags):
        speaker_changes.main(["--subtitles", str(tmp_path / "films"), "--write", str(tmp_path / "weights.txt"), *flags])
        rows = (row.split(" ", 1) for row in (tmp_path / "weights.txt").read_text().split("\n\n")[2].splitlines())
        return {feature: float(weight) for weight, feature in rows}

    fitted_weights = fit_weights()
    assert fitted_weights["starts: | yes"] > 0 > fitted_weights["starts: | so"]
    assert fit_weights("--labels", str(labels_path))["starts: | yes"] < fitted_weights["starts: | yes"]
