"""Files in S3 and compatible stores."""
