# From the root of a clone: conda env create -f environment.yml
name: crp-pymc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - -e .[dask,notebooks,nutpie,sklearn]
