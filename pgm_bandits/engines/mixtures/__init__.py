"""What the engines that work on a Gaussian tree share: "exact", "marginal" and "ep".

Each gives a weighted mixture of Gaussian trees, one per value of the unknown scales. With fixed
scales the mixture has one component.
"""
