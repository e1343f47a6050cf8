"""The `Learned` prior: a network estimates the image and its local error, which set a Gaussian prior on √x."""
