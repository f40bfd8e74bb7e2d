# SAF, Table 2: the classes and settings of Cityscapes.
extends: cityscapes-13-6
