/* NumPy's files: a magic number, a version, a Python dictionary as text, and one array. */
#ifndef KVF_NPY_H
#define KVF_NPY_H

#include "export.h"

kvk_status kvf_npy_write(kvf_export *job, const kvk_export_options *options);

#endif
