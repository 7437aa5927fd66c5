"""Kinds of video that an earlier release read wrongly. Its cache entries and prepared copies of them are not used.

The names are part of stored indexes and of the cache's keys.
"""

MIRROR, FIELDS, DAMAGE, VIDEO_TRACK = "mirror", "fields", "damage", "video track"
CLOCK_JUMP, RAW_RATE, LATE_START = "clock jump", "raw rate", "late start"
CUT_OFF = "cut off"  # the recording lacks its end

OF_PIXELS = {MIRROR, FIELDS, DAMAGE, VIDEO_TRACK}  # frame i was another picture
OF_TIMES = {CLOCK_JUMP, RAW_RATE, LATE_START}  # frame i had another time
