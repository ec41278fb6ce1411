"""The fitting behind BoostedTrees."""
