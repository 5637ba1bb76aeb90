package sdk

import "strconv"

// Log writes a line to the engine's log: the message, then each key and value as
// key=value. A value may be a string, a boolean, a number, an error or anything
// with a String method. That spares a policy package fmt, which is large.
// The host drops lines from a policy that logs too much.
func Log(level Level, message string, keysAndValues ...any) {
	line := []byte(message)
	for i, item := range keysAndValues {
		line = appendValue(append(line, " ="[i%2]), item)
	}
	emit(level, line)
}

func appendValue(line []byte, item any) []byte {
	switch v := item.(type) {
	case string:
		return append(line, v...)
	case bool:
		return strconv.AppendBool(line, v)
	case float64:
		return strconv.AppendFloat(line, v, 'g', -1, 64)
	case int:
		return strconv.AppendInt(line, int64(v), 10)
	case int64:
		return strconv.AppendInt(line, v, 10)
	case uint64:
		return strconv.AppendUint(line, v, 10)
	case uint32:
		return strconv.AppendUint(line, uint64(v), 10)
	case error:
		return append(line, v.Error()...)
	case interface{ String() string }:
		return append(line, v.String()...)
	}
	return append(line, '?')
}
