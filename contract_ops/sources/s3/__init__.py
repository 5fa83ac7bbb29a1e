"""List and fetch files in S3 and compatible stores."""
