/* The functions of kvkeep._native, a table for each file. kvkeep/_native.pyi has their types. */
#ifndef PYTHON_MODULE_H
#define PYTHON_MODULE_H

#include <Python.h>

extern PyMethodDef change_functions[], file_functions[], handle_functions[], number_functions[],
    read_functions[], remote_functions[], session_functions[], snapshot_functions[],
    store_functions[], writer_functions[];

#endif
