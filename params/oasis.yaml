# The LucidAtlas paper's brain volumes. Downloaded, or read from LUCID_DATA/oasis.
notebooks: ["01", "02", "03", "04", "05", "08"]
dataset: oasis
als_study: false
cross_validate: true
