"""What is under a prefix, as Amazon's own client sees it."""

from seaweed import BUCKET


class Bucket:
    """Keys are relative to the prefix. The object for testing conditional writes is not listed."""

    def __init__(self, client, prefix):
        self.client = client
        self.prefix = f"{prefix}/"
        self.url = f"s3://{BUCKET}/{prefix}"

    def sizes(self, under=""):
        pages = self.client.get_paginator("list_objects_v2")
        return {
            entry["Key"].removeprefix(self.prefix): entry["Size"]
            for page in pages.paginate(Bucket=BUCKET, Prefix=self.prefix + under)
            for entry in page.get("Contents", [])
            if not entry["Key"].startswith(f"{self.prefix}conditions")
        }

    def get(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=self.prefix + key)["Body"].read()

    def put(self, key, data):
        self.client.put_object(Bucket=BUCKET, Key=self.prefix + key, Body=data)

    def delete(self, key):
        self.client.delete_object(Bucket=BUCKET, Key=self.prefix + key)
