defaults: [/shared/model, _self_]
_target_: pipeline.domains.language.video_text.VideoText
name: google/siglip2-base-patch16-224
architecture: ${published:architecture} # differs from the class, which looks it up when it is built
expects: # differs from the class: these are the weights' own
  frames: ${published:expects.frames}
  stride: 1
  fps: null
  size: ${published:expects.size}
  center_fraction: ${published:expects.center_fraction}
  whole_frame: ${published:expects.whole_frame}
  mean: ${published:expects.mean}
  std: ${published:expects.std}
