"""Mask2Former (Cheng et al., 2022), in its standard form and in SimCIS's."""
