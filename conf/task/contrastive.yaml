_target_: pipeline.tasks.contrastive.Contrastive
width: 64
temperature: 0.1
batch_norm: ${as_begun:task.batch_norm,true,false}
