"""The pipeline's last stage: the covariance test of whether a group changes the risk at all."""
