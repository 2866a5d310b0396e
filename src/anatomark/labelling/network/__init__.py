"""The default labeller: one convolutional network gives the masks of all structures, and meshes are drawn on them."""
