# The LucidAtlas paper's brain volumes. Downloaded, or read from LUCID_DATA/oasis.
notebooks: ["01", "02", "03", "04", "05"]
dataset: oasis
stride: 1
als_study: false
