"""DICOM: series of slices, and the segmentations and contours that are drawn on them."""
