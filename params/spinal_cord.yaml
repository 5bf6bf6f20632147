# Spinal cord area along the neck. Downloaded, or read from LUCID_DATA/spinal_cord.
notebooks: ["01", "02", "03", "04", "05", "08"]
dataset: spinal_cord
stride: 2
als_study: false
