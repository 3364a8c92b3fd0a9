"""The other end of spark.py's pipe. Runs in Spark's environment."""

import os
import pickle
import sys
import sysconfig
from pathlib import Path

from pyspark.sql import SparkSession


def start(mirror):
    (runtime,) = Path(sysconfig.get_path("purelib")).rglob("iceberg-spark-runtime-3.5_2.12*.jar")
    settings = {
        "spark.master": "local[1]",
        "spark.driver.extraClassPath": str(runtime),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.caseSensitive": "true",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        # Tables given by path go through this catalog, which would otherwise want Hive.
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": str(Path("warehouse").absolute()),
        "spark.sql.catalog.default_iceberg.cache-enabled": "false",
        "spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        f"spark.hadoop.fs.viewfs.mounttable.{mirror.name}.linkFallback": mirror.as_uri(),
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def serve():
    # The JVM inherits both standard streams, so the pipes move out of its way.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    spark = start(Path(sys.argv[1]))
    operations = {"sql": spark.sql, "read": lambda path: spark.read.format("iceberg").load(path)}
    while requests.peek(1):
        operation, argument = pickle.load(requests)
        try:
            rows = operations[operation](argument).collect()
            reply = None, [row.asDict(recursive=True) for row in rows]
        except Exception as error:
            reply = f"{type(error).__name__}: {error}", None
        pickle.dump(reply, replies)
        replies.flush()
    spark.stop()


if __name__ == "__main__":
    serve()
