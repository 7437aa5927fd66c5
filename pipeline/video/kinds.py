"""Which files count as videos, and which of FFmpeg's formats may open them.

The first release knew only the first of each pair, and a run that it stored has no files of the later kinds.
"""

from pipeline.storage.base import AnyPath

FIRST_SUFFIXES = ".mp4 .m4v .mov .3gp .mkv .webm .avi .mpg .mpeg .vob .ts .mts .m2ts .flv .wmv .ogv .mxf .dv"
LATER_SUFFIXES = (
    ".3g2 .3gpp .f4v .qt .mj2 .mk3d .divx .xvid .amv .asf .dvr-ms .wtv .ogm .rm .rmvb .nut .gxf .dav .dif .gif .apng "
    ".mpe .m2p .m2t .mod .tod .vro .m1v .m2v .mpv .ivf .y4m .obu .mjpg .mjpeg "
    ".h261 .h263 .h264 .264 .avc .h265 .265 .hevc .h266 .266 .vvc .vc1"
)
SUFFIXES = (*FIRST_SUFFIXES.split(), *LATER_SUFFIXES.split())

# Only formats that hold their own data. A playlist or a concat script would make FFmpeg open what it names.
FIRST_FORMATS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,m4v,h264,hevc,flv,asf,ogg,mxf,dv,gif,ivf,yuv4mpegpipe"
LATER_FORMATS = "wtv,rm,nut,gxf,dhav,apng,live_flv,obu,av1,mjpeg,mpjpeg,jpeg_pipe,h261,h263,vvc,vc1"
FORMATS = f"{FIRST_FORMATS},{LATER_FORMATS}"


def is_later_kind(path: AnyPath, format_name: str) -> bool:
    return path.suffix.lower() in LATER_SUFFIXES.split() or format_name in LATER_FORMATS.split(",")
