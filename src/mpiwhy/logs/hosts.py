"""Patterns that tell a host's name from the other words with a digit that a log holds."""

_COUNTER = rb"(?i:step|iter|it\d|test|case|epoch|cycle|level|frame|run|file|block|batch|stage|task)"
_WRITER = rb"(?i:(?:my)?rank|pe|proc|process|processor|pid|tid|thread)[_-]?\d*(?![\w.-])"
_SOURCE_FILE = rb"[\w.-]+\.(?i:c|cc|cpp|cxx|cu|h|hpp|f|f\d\d|py|jl|rs|sh|so)(?![\w.-])"
_SOFTWARE = (
    rb"(?i:python|pypy|hdf|h5|netcdf|mlx|hfi|psm|ipv|mpi4py|cp2k|namd|fftw|adios|mvapich|sha|md5"
    rb"|lib[a-z]+|default)[a-z]*[\d.]*(?![\w.-])"  # `default0` is torchrun's name for a worker
)
_DOMAIN = rb"(?:\.[A-Za-z][\w-]*)"

NO_OTHER_NAME = rb"(?!%b|%b)" % (_WRITER, _SOURCE_FILE)
NODE = rb"(?!%b)%b[A-Za-z][A-Za-z_-]{0,30}\d[\w-]*%b*" % (_COUNTER, NO_OTHER_NAME, _DOMAIN)
# Where nothing around it says that it is a host, `HDF5-DIAG`, `mlx5_0` and `python3` are none.
BARE_NODE = rb"(?!%b)(?=[a-z][a-z\d.-]*+(?!\w)|[A-Z-]+\d{3})%b" % (_SOFTWARE, NODE)
BARE_HOST = rb"(?:%b|localhost|%b[a-z][a-z-]+%b+)" % (BARE_NODE, NO_OTHER_NAME, _DOMAIN)
