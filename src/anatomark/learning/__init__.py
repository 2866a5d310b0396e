"""Small networks, and the features and augmentation that they are trained on."""
