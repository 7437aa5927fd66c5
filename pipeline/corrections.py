"""The ways in which the first release misread a file. `FileIndex.corrections` names those that apply to one."""

MIRROR, FIELDS, DAMAGE = "mirror", "fields", "damage"
CLOCK_JUMP, RAW_RATE, LATE_START, UNEVEN = "clock jump", "raw rate", "late start", "uneven timing"
CUT_OFF, PASSED_OVER, COLOUR_MATRIX = "cut off", "passed over", "colour matrix"

WORDS = {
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

OF_PIXELS = {MIRROR, FIELDS, DAMAGE}  # frame i is another picture now, or is refused
OF_RATE = {CLOCK_JUMP, RAW_RATE}  # the frames are spaced otherwise
OF_TIMES = {*OF_RATE, LATE_START, FIELDS, UNEVEN}  # a segment may hold other frames

NO_CONVERSION = "its colour matrix or pixel format cannot be converted"  # why COLOUR_MATRIX leaves a file out
