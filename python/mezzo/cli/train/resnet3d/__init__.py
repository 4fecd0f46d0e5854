"""`mezzo train resnet3d` and `mezzo predict`, for the 3D ResNets."""
