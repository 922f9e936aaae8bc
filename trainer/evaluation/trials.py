"""Samples the N-choose-K trials, which all models and scoring functions share.

Pairs are partitioned into blocks. Each pair is one trial, whose distractors are the other responses of its block. A
response is therefore scored against the random prompts once per block instead of once per trial.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from schemas.text import conversation
from trainer.evaluation.settings import MAX_BLOCK_SIZE
from trainer.evaluation.text import Pair


@dataclass
class Block:
    random_prompts: list[str]
    prompts: list[str] = field(default_factory=list)
    responses: list[str] = field(default_factory=list)
    system_prompts: list[str] = field(default_factory=list)

    def can_add(self, pair: Pair) -> bool:
        """Rejects duplicates, which would make a distractor correct or a random prompt equal to a true prompt."""
        used_prompts = {conversation.get_last_turn(prompt) for prompt in self.prompts + self.random_prompts}
        return pair.strip_history().prompt not in used_prompts and pair.response not in self.responses


def sample_blocks(
    pairs: Sequence[Pair],
    trial_count: int,
    prompt_pool: Sequence[str],
    random_prompt_count: int,
    seed: int,
    block_size: int = MAX_BLOCK_SIZE,
) -> list[Block]:
    """Returns up to ceil(`trial_count` / `block_size`) full blocks, or the largest partial blocks if none is full.

    `prompt_pool` must have more than `random_prompt_count` unique prompts.
    """
    rng, prompt_pool = random.Random(seed), list(dict.fromkeys(prompt_pool))
    blocks: list[Block] = []
    partial_blocks: list[Block] = []
    for pair in rng.sample(pairs, len(pairs)):
        block = next((block for block in partial_blocks if block.can_add(pair)), None)
        if block is None:
            if len(blocks) == math.ceil(trial_count / block_size):
                continue
            true_prompt = pair.strip_history().prompt
            candidates = [
                prompt for prompt in rng.sample(prompt_pool, random_prompt_count + 1) if prompt != true_prompt
            ]
            block = Block(candidates[:random_prompt_count])
            blocks.append(block)
            partial_blocks.append(block)
        block.prompts.append(pair.prompt)
        block.responses.append(pair.response)
        block.system_prompts.append(pair.system)
        if len(block.prompts) == block_size:
            partial_blocks.remove(block)
    max_size = max((len(block.prompts) for block in blocks), default=0)
    return [block for block in blocks if len(block.prompts) == max_size > 1]
