"""The bytes of TDS, as [MS-TDS] defines them. Nothing here does I/O."""
