# @package collate
size: ${oc.select:model.expects.size,64}
center_fraction: ${oc.select:model.expects.center_fraction,0.875}
whole_frame: ${oc.select:model.expects.whole_frame,false}
flip: ${oc.select:augment.flip,false}
flip_swaps: [[left, right]]
transforms: []
