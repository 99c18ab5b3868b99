# Pure DOP: the same network, with only terrain, the land mask and the sun beside the images.
extends: dop_plus.yaml
guidance: null
model: {name: dop}
training: {epochs: 50}  # The paper gives 50 to 70.
