"""The special token ids, which are the same in every vocabulary. Text never encodes to PAD_ID, EOS_ID or BOS_ID."""

PAD_ID = 0
EOS_ID = 1
UNK_ID = 2
BOS_ID = 3
FIRST_REGULAR_ID = 4
