"""The fitting behind global and local stacking, on arrays. The estimators call it."""
