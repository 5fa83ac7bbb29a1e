load_from:
  - python_module:
      module_name: contract_ops.definitions
      location_name: contract-ops
      working_directory: .
