"""What earlier releases got wrong, so that a stored run can be told why its data has changed.

`FileIndex.corrections` names those that apply to a file, and `Reading.corrections` those that apply to a table.
"""

MIRROR, FIELDS, DAMAGE = "mirror", "fields", "damage"
CLOCK_JUMP, RAW_RATE, LATE_START, UNEVEN = "clock jump", "raw rate", "late start", "uneven timing"
CUT_OFF, PASSED_OVER, COLOUR_MATRIX = "cut off", "passed over", "colour matrix"

VIDEO_TRACK, MIXUP = "video track", "mixup"
DROPPED_ROWS, WORKBOOK, KEPT_VALUES = "dropped rows", "workbook cells", "kept values"
NESTED_METADATA, NESTED_STEPS, FRAME_LABELS = "nested metadata", "nested steps", "frame labels"
DOTTED_NAMES, CHECKSUM, UNCHECKED = "dotted names", "zip checksum", "unchecked input"

OF_FIRST_RELEASE = {
    MIRROR: "mirrored video used to come out upside down",
    FIELDS: "field-coded H.264 used to have each field counted as a frame",
    DAMAGE: "damaged frames used to be delivered as if they were sound",
    CLOCK_JUMP: "a clock that restarts or jumps used to give the wrong times",
    RAW_RATE: "a raw stream used to get the wrong frame rate",
    LATE_START: "a picture that starts after the sound used to be timed from its own first frame",
    UNEVEN: "with uneven timing, such as a still screen, a time used to give a frame that was not on screen yet",
    CUT_OFF: "a recording that was cut off, as by power loss, used to be left out",
    PASSED_OVER: "files of this kind used to be passed over",
    COLOUR_MATRIX: "a colour matrix that cannot be converted used to go unnoticed until the file was read",
}
WORDS = OF_FIRST_RELEASE | {
    VIDEO_TRACK: "a track of a few stills used to be read in place of the video beside it",
    MIXUP: "mixup used to pair a clip with another of its own item",
    DROPPED_ROWS: 'rows that begin with "# ", and a last file called total, used to be dropped',
    WORKBOOK: "merged cells used to count for their first row alone, and a typed 25:30 for hours",
    KEPT_VALUES: "large numbers in a kept column used to be rounded, and lists to arrive as text",
    NESTED_METADATA: "metadata tables in deeper folders used to be ignored",
    NESTED_STEPS: 'steps in a list under any key but "annotations" used to be ignored',
    FRAME_LABELS: "a label for each frame used to become an event of its own",
    DOTTED_NAMES: "a sample in an archive with dots in its name used to get no label, or another's",
    CHECKSUM: "a damaged member of a zip used to be read as if it were sound",
    UNCHECKED: "input that fails this check used to be read all the same",
}

OF_PIXELS = {MIRROR, FIELDS, DAMAGE, VIDEO_TRACK}  # frame i is another picture now, or is refused
OF_RATE = {CLOCK_JUMP, RAW_RATE}  # the frames are spaced otherwise
OF_TIMES = {*OF_RATE, LATE_START, FIELDS, UNEVEN, VIDEO_TRACK}  # a segment may hold other frames

NO_CONVERSION = "its colour matrix or pixel format cannot be converted"  # why COLOUR_MATRIX leaves a file out
IN_ARCHIVE = "damaged in its archive"  # and why CHECKSUM does
