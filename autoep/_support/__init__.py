"""What every layer uses: files, strict reading of data, wording and late imports."""
