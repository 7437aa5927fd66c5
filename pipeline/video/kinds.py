"""Which files count as videos, which of FFmpeg's formats may open them, and which kinds are marked in an index."""

SUFFIXES = (
    *[
        ".mp4",
        ".m4v",
        ".mov",
        ".3gp",
        ".mkv",
        ".webm",
        ".avi",
        ".mpg",
        ".mpeg",
        ".vob",
        ".ts",
        ".mts",
        ".m2ts",
        ".flv",
        ".wmv",
        ".ogv",
        ".mxf",
        ".dv",
    ],
    *[
        ".3g2",
        ".3gpp",
        ".f4v",
        ".qt",
        ".mj2",
        ".mk3d",
        ".divx",
        ".xvid",
        ".amv",
        ".asf",
        ".dvr-ms",
        ".wtv",
        ".ogm",
        ".rm",
        ".rmvb",
        ".nut",
        ".gxf",
        ".dav",
        ".dif",
    ],
    *[
        ".gif",
        ".apng",
        ".mpe",
        ".m2p",
        ".m2t",
        ".mod",
        ".tod",
        ".vro",
        ".m1v",
        ".m2v",
        ".mpv",
        ".ivf",
        ".y4m",
        ".obu",
        ".mjpg",
        ".mjpeg",
    ],
    *[".h261", ".h263", ".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".h266", ".266", ".vvc", ".vc1"],
)
# Only formats that hold their own data. A playlist or a concat script would make FFmpeg open what it names.
FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,m4v,h264,hevc,flv,asf,ogg,mxf,dv,gif,ivf,yuv4mpegpipe,"
    "wtv,rm,nut,gxf,dhav,apng,live_flv,obu,av1,mjpeg,mpjpeg,jpeg_pipe,h261,h263,vvc,vc1"
)


# An index names those of these kinds that its video has. Earlier releases read them wrongly, so the cache's keys
# and `prepare` use the names to pass over what those releases stored.
MIRROR, FIELDS, DAMAGE, VIDEO_TRACK = "mirror", "fields", "damage", "video track"
CLOCK_JUMP, RAW_RATE, LATE_START = "clock jump", "raw rate", "late start"
CUT_OFF = "cut off"  # the recording lacks its end

OF_PIXELS = {MIRROR, FIELDS, DAMAGE, VIDEO_TRACK}  # frame i was another picture
OF_TIMES = {CLOCK_JUMP, RAW_RATE, LATE_START}  # frame i had another time
