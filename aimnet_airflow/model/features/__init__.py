"""From a frame to what the predictors read: roles, encodings and scales."""
