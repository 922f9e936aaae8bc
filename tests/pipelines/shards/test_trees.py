from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pipelines.shards.trees import Tree, build_trees
from schemas.text.special_tokens import BOS_ID, EOS_ID
from tests.pipelines.shards.corpus import unfold_tree

HEADER_END_ID = 4


def test_sibling_responses_share_their_prompt():
    assert list(build_trees([([7, 8], [6, 9]), ([7, 8], [5])], HEADER_END_ID)) == [
        Tree([7, 8, BOS_ID, 5, BOS_ID, 6, 9], [7, 6, 2, 1, 3, 2, 1], [0, 0, 5, EOS_ID, 6, 9, EOS_ID])
    ]


def test_linear_conversation_is_stored_once_even_above_the_limits():
    examples = [([7, HEADER_END_ID, 5, EOS_ID, 8], [6]), ([7], [5])]
    assert list(build_trees(examples, HEADER_END_ID, max_tokens=2, max_responses=1)) == [
        Tree([7, BOS_ID, 5, EOS_ID, 8, BOS_ID, 6], [7, 6, 5, 4, 3, 2, 1], [0, 5, EOS_ID, 0, 0, 6, EOS_ID])
    ]


token_lists = st.lists(st.sampled_from([HEADER_END_ID, 5]), max_size=5).map(tuple)


@given(st.lists(st.tuples(token_lists, token_lists), max_size=10), st.integers(1, 30), st.integers(1, 6))
def test_bounded_trees_unfold_to_exactly_their_examples(examples, max_tokens, max_responses):
    trees = list(build_trees(examples, HEADER_END_ID, max_tokens, max_responses))
    assert trees == list(build_trees(examples[::-1], HEADER_END_ID, max_tokens, max_responses))
    unfolded_examples = Counter()
    for tree in trees:
        tree_examples = unfold_tree(*tree, HEADER_END_ID)
        is_path = len(tree.input_ids) == max(len(prompt + response) + 1 for prompt, response in tree_examples)
        assert is_path or (len(tree_examples) <= max_responses and len(tree.input_ids) <= max_tokens)
        unfolded_examples.update(tree_examples)
    assert unfolded_examples == Counter(examples)
