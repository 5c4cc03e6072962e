/* NumPy's files: a magic number, a version, a Python dictionary as text, and one array. */
#ifndef KVF_FORMATS_NPY_NPY_H
#define KVF_FORMATS_NPY_NPY_H

#include "formats/export.h"

kvk_status kvf_npy_write(kvf_export *job, const kvk_export_options *options);

#endif
