"""How large input may be. Each limit is far above real use, and stops a runaway file before memory runs out."""

ROW_CHARACTERS = 20_000_000
# The lines of one sentence in a CoNLL file.
SENTENCE_CHARACTERS = 1_000_000
COLUMNS = 16_384
NESTING = 100
# For what has to be parsed whole: a single JSON value in characters, and a workbook in unpacked bytes.
WHOLE_FILE = 250_000_000
# In all of a workbook's sheets, each from its first cell to its furthest row and column.
SHEET_CELLS = 25_000_000
# A chat template, and its processor time for one conversation.
TEMPLATE_CHARACTERS = 200_000
TEMPLATE_SECONDS = 5
# The width to which it may pad or indent a value.
TEMPLATE_PADDING = 10_000
