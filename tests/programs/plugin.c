volatile int calls;

__attribute__((constructor)) void t_constructor(void) { calls++; }

void t_plugin(void) { calls++; }
