train: images/train
val: images/val
spare: images/spare
names:
  0: short
  1: spur
  2: open
