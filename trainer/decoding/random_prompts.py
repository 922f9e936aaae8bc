"""Score normalization by random prompts (Shao et al., equation 3). Q is the number of random prompts per row."""

import tensorflow as tf

from trainer.decoding.noise import RandomStream, sample_gumbel
from trainer.decoding.search import NEGATIVE_INFINITY
from trainer.models.conditional import ConditionalModel, GenerationState


def sample_prompts(
    pool: tf.Tensor, prompt_ids: tf.Tensor, seeds: tf.Tensor, prompt_count: tf.Tensor | int
) -> tf.Tensor:
    """Samples [N, Q, S] from the distinct prompts in `pool` [more than Q, S], excluding each row's own prompt."""
    length = tf.maximum(tf.shape(pool)[1], tf.shape(prompt_ids)[1])
    padded_pool, padded_prompts = (tf.pad(ids, [[0, 0], [0, length - tf.shape(ids)[1]]]) for ids in (pool, prompt_ids))
    logits = tf.where(tf.reduce_all(padded_prompts[:, None] == padded_pool, axis=2), NEGATIVE_INFINITY, 0.0)
    noise = sample_gumbel(seeds, RandomStream.PROMPTS, 0, tf.shape(pool)[0])  # [N, pool size], like `logits`
    return tf.gather(pool, tf.math.top_k(logits + noise, prompt_count).indices)


def score_candidates(
    model: ConditionalModel, model_state: GenerationState, candidates: tf.Tensor
) -> tuple[tf.Tensor, GenerationState]:
    """Returns log P [N, W, Q] of `candidates` [N, W, H] given `model_state` (N * Q rows), and the updated state."""
    batch_size, beam_width = tf.shape(candidates)[0], tf.shape(candidates)[1]
    repeated_candidates = tf.repeat(candidates, tf.shape(model_state.prefix)[0] // batch_size, axis=0)
    log_probs, next_state = model.score_segments(model_state, repeated_candidates)
    return tf.transpose(tf.reshape(log_probs, [batch_size, -1, beam_width]), [0, 2, 1]), next_state


def get_state_rows(
    candidate_indices: tf.Tensor, beam_width: tf.Tensor | int, prompt_count: tf.Tensor | int
) -> tf.Tensor:
    """Maps `candidate_indices` [n] in [0, N * W) to their rows [n * Q] in the state that `score_candidates` returns."""
    rows, beams = candidate_indices[:, None] // beam_width, candidate_indices[:, None] % beam_width
    return tf.reshape((rows * prompt_count + tf.range(prompt_count)) * beam_width + beams, [-1])


def normalize_scores(log_probs: tf.Tensor, random_log_probs: tf.Tensor, weight: tf.Tensor | float = 1.0) -> tf.Tensor:
    """Equation 3 in log space. `random_log_probs` [..., Q] are for the same texts as `log_probs` [...]."""
    return log_probs - weight * tf.reduce_logsumexp(random_log_probs, axis=-1)
