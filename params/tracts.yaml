# White matter profiles of 77 people aged 6 to 50, which come with lucid.
notebooks: ["01", "02", "03", "04", "05", "08"]
dataset: tracts
stride: 2
als_study: false
tract: Right Corticospinal
