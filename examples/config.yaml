# Three small servers that need nothing but Python. Try:
#   python mcpgw.pyz -c examples/config.yaml search "time in another city"
#   python mcpgw.pyz -c examples/config.yaml call clock::current_time '{"timezone": "Asia/Tokyo"}'
servers:
  clock:
    description: Dates, times and time zones
    command: ["${PYTHON:-python3}", "${configDir}/servers/clock.py"]
  files:
    description: Read and search the files under the working folder
    command: ["${PYTHON:-python3}", "${configDir}/servers/files.py"]
  text:
    description: Count, compare, hash and match text
    command: ["${PYTHON:-python3}", "${configDir}/servers/text.py"]
