"""Tools for HDFS and for distributed tables."""

from refluid.fluid.contrib.utils.hdfs_utils import *
from refluid.fluid.contrib.utils.lookup_table_utils import *
