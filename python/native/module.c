#include "module.h"

#include "handles.h"

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kvkeep._native",
                                     .m_size = -1};
    PyMethodDef *tables[] = {change_functions,
                             file_functions,
                             handle_functions,
                             number_functions,
                             read_functions,
                             remote_functions,
                             session_functions,
                             snapshot_functions,
                             store_functions,
                             writer_functions,
                             NULL};
    PyObject *module = PyModule_Create(&definition);
    bool made = module && handles_add_types(module) &&
                PyModule_AddStringConstant(module, "VERSION", kvk_version()) == 0 &&
                PyModule_AddStringConstant(module, "PROBE_NOTE", KVK_PROBE_NOTE) == 0;
    for (PyMethodDef **table = tables; made && *table; table++)
        made = PyModule_AddFunctions(module, *table) == 0;
    if (!made)
        Py_CLEAR(module);
    return module;
}
