audio:
  _target_: pipeline.loading.fields.audio.Audio
  rate: 16000
  channels: 1
  seconds: 1.0
  stream: audio
has_audio:
  _target_: pipeline.loading.fields.audio.HasAudio
  seconds: ${..audio.seconds}
  stream: ${..audio.stream}
