package machine

import "errors"

// WithLoad counts a process that is still running as part of the load.
func (s Sample) WithLoad(pid int) Sample {
	spent, err := processTime([]int{pid})
	s.own, s.err = s.own+spent, errors.Join(s.err, err)
	return s
}
