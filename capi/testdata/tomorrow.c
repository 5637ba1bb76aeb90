/* A library that links a driver call: CALL, which the harness names. */
int CALL(void);

int call_driver(void) { return CALL(); }
