"""What the engines that work on the proved structure share: "exact", "marginal" and "ep".

Each gives a weighted mixture of Gaussians, one per value of the unknown scales. With fixed scales
the mixture has one component.
"""
