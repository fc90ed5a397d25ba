"""How much a project's files may hold. Input past a limit gets one short error, without delay."""

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 50
# Keys and list items in one TOML file, YAML file or header.
MAX_VALUES = 100_000
# Characters that variables fill into one value, and into all of a project's values.
MAX_EXPANDED_LENGTH = 1_000_000
MAX_EXPANDED_TOTAL = 50_000_000
MAX_ERRORS_PER_FILE = 50

TOO_MANY_VALUES = f"There are more than {MAX_VALUES:,} keys and list items here."
MOVE_DATA_OUT = "Split the file, or move its data to a source of kind `file`."
