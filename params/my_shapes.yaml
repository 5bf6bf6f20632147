# Your own images. Copy this file, name your folders, and run: lucid run -f my_shapes.yaml
notebooks: ["06"]
shape_dataset: folder
images: my_study/images # NAME.nii, NAME.nii.gz or NAME.nrrd, cropped to the anatomy
masks: my_study/masks # the same names
# particles: my_study/particles # instead of masks: ShapeWorks' NAME_local.particles
# subject_pattern: "^sub-[0-9]+" # the part of a name that identifies the person, if people have several images
encoder: compact
augmentation: 1.0
likelihood_weight: 0.1
shape_epochs: 160
